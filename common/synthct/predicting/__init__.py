"""From a scan to its synthetic CT, with one model or several, for one patient or a cohort."""
