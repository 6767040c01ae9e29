"""Write results for people: in the terminal, as Markdown and as HTML."""

SUFFIXES = (".json", ".md", ".html")
