"""What people look at: the report, its plots and the dashboard."""
