"""The commons: apples that grow back only near other apples (Perolat et al., 2017)."""
