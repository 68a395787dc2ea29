# Users never spell the versioned namespace.
s/::inline EMBEDBAG_[A-Z]*//g
