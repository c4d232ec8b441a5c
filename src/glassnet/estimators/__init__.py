"""The scikit-learn estimators. Only this package imports scikit-learn, and only its public API."""
