"""Real catalogs and object stores on loopback, and the tests that need them."""
