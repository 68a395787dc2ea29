// Files: safetensors, .npy and checkpoints. With EMBEDBAG_FREESTANDING, only tensor_file over bytes in memory.
#pragma once

#include <embedbag/io/format/tensor_file.hpp>

#ifndef EMBEDBAG_FREESTANDING
#include <embedbag/io/checkpoint/checkpoint.hpp>
#include <embedbag/io/format/save.hpp>
#endif
