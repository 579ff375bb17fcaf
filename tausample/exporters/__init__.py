"""One module for each output format. Names are built from a site's fields only here."""
