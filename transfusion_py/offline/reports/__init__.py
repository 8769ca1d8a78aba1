"""Shows figures as tables, and as HTML pages that open offline."""
