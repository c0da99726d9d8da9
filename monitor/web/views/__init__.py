"""What the scripts in `pages/` draw. A view's HTML is in the file of the same name in `monitor/web/templates/`."""
