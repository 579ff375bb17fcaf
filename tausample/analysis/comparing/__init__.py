"""Several runs side by side: two versions, or a scaling study."""
