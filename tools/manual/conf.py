"""Sphinx's settings."""

project = html_title = "mlx_like"
extensions = ["myst_parser"]
myst_heading_anchors = 4
smartquotes = False
add_module_names = False
toc_object_entries_show_parents = "hide"
python_maximum_signature_line_length = 90
html_theme = "furo"
html_copy_source = False
html_show_copyright = False
