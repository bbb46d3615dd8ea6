"""Files and words in one space, by canonical correlation analysis: tags, search and a map."""
