"""Charts of the results of `glassnet.analysis`, for notebooks, the report and the lesson."""
