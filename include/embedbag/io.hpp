// Files: safetensors, .npy and checkpoints. With EMBEDBAG_FREESTANDING, only tensor_file over bytes in memory.
#pragma once

#include <embedbag/io/tensor_file.hpp>

#ifndef EMBEDBAG_FREESTANDING
#include <embedbag/io/checkpoint.hpp>
#include <embedbag/io/dynamic_checkpoint.hpp>
#include <embedbag/io/save.hpp>
#endif
