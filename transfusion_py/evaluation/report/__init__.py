"""Reports: one HTML file each, drawn by Bokeh, that open offline."""
