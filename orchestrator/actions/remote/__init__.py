"""`<rest>` and `<webservice>`: jobs on other people's servers, built on `http` and `soap`."""
