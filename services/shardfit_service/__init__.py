"""What the three services share: settings, guards, errors, routing and records."""
