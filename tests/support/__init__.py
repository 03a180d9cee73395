"""Real servers on loopback, and a site to run the product in."""
