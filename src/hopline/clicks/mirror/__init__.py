"""The mirror: the click store's copy of each link's labels, by which reports select their links.

A label is a name such as `team:7` or `tag:print`. Clicks are joined to the labels that their link
has now, so a link's history moves with it.

The mirror has a row for each code, because the change feed names codes. When another link takes a
code, its row replaces the earlier link's, which thereby leaves every selection. Of two rows for a
code the one with the higher version stays, so any process can write any step at any time.

The mirror also holds a copy of the conversions, which it reads in the order of their ids. They are
joined to their clicks when a report is made, so it does not matter which of the two came first.

A mirror that cannot follow the feed from its position begins a new generation, which starts empty.
"""
