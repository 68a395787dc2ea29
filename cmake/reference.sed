# Users never spell the versioned namespace.
s/::inline EMBEDBAG_[A-Z]*//g
# Nor do they call the members that are public only for the library's sake.
/The rest is for the library/,/^ private:\|^};/{
  /^ private:\|^};/!s/.*//
}
