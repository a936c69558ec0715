"""Joins the history to the platforms: plan, record, supervise, reconcile, stop and rerun."""
