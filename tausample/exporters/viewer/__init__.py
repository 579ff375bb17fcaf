"""The viewer: a profile as one HTML page. Its scripts and styles are in static/."""
