"""The output formats, and the renderers of reports for the terminal and the page.

`cli/commands/export.py` lists the formats. The names of rows are built in `names.py`.
"""
