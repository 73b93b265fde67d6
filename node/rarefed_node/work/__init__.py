"""A site's answer to each kind of step, as its disclosure policy allows."""
