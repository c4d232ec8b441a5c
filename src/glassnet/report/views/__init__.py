"""One function per view, which turns an analysis result into a `Chart` or into HTML."""
