"""Who may do what: the certificate authority, sites and API tokens."""
