"""`--gauges`: readings that are taken once in each slice.

To add a gauge, write a module like load.py, and add its name to GAUGES in settings.py.
"""
