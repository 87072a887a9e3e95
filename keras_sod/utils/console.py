"""The console for messages and progress. Markup is off, so that file names print verbatim."""

from rich.console import Console

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
