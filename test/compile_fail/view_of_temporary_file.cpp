// error: about to be closed: name the file
#include <embedbag/io.hpp>

const auto rows = embedbag::tensor_file("model.safetensors").view<embedbag::layout::f32>("items");
