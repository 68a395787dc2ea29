// One program in two files, of which only one is built with exceptions.
#pragma once

#include <filesystem>

/// The file has a q8 table "items" of 5 rows, whose row r is (r, 10 r).
void serve_without_exceptions(const std::filesystem::path& path);
