"""One module for each tab. A page reads through the library, and fills a template."""
