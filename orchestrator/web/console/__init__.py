"""The console: pages that the server renders from `operations`, and forms that hand their values to them."""
