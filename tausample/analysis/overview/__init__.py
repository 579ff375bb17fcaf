"""The figures of the summary, which `report`, the run summary, the page and pandas all show."""
