"""The one gate between exact results and all that leaves the site."""
