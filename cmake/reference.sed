# Users never spell the versioned namespace.
s/EMBEDBAG_DETAIL/detail/g
s/::inline EMBEDBAG_[A-Z]*//g
