"""The lab: a web page that shows a network training live on the real engine."""
