"""The summary's words, which `report`, the run summary and the page share."""
