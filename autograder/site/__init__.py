"""The self-study site: every lesson, executed, as HTML that needs neither a kernel nor a network."""
