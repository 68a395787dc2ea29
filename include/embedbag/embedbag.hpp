// Everything that runs on the host and touches no file.
#pragma once

#include <embedbag/backend/host/host.hpp>
#include <embedbag/layout/floating.hpp>
#include <embedbag/layout/one_of.hpp>
#include <embedbag/layout/quantized.hpp>
#include <embedbag/layout/table.hpp>
#include <embedbag/ops/lookup.hpp>
#include <embedbag/pooling/any.hpp>
#include <embedbag/pooling/rules.hpp>

// A freestanding program only serves: the rest needs a heap or threads.
#ifndef EMBEDBAG_FREESTANDING
#include <embedbag/core/thread_pool.hpp>
#include <embedbag/model/collection_serving.hpp>
#include <embedbag/model/collection_training.hpp>
#include <embedbag/model/dynamic_calls.hpp>
#include <embedbag/model/dynamic_entries.hpp>
#include <embedbag/model/dynamic_keys.hpp>
#include <embedbag/model/embedding_bag.hpp>
#include <embedbag/model/fbgemm.hpp>
#include <embedbag/model/huge_pages.hpp>
#include <embedbag/model/mistaken_calls.hpp>
#include <embedbag/model/mixed_calls.hpp>
#include <embedbag/ops/backward.hpp>
#include <embedbag/ops/convert.hpp>
#include <embedbag/ops/copy.hpp>
#include <embedbag/ops/initialize.hpp>
#include <embedbag/ops/offsets.hpp>
#include <embedbag/ops/renorm.hpp>
#include <embedbag/ops/segment_reduce.hpp>
#include <embedbag/ops/slices.hpp>
#include <embedbag/ops/update.hpp>
#include <embedbag/ops/weight_gradient.hpp>
#include <embedbag/optimizer/adagrad.hpp>
#include <embedbag/optimizer/adam.hpp>
#include <embedbag/optimizer/ftrl.hpp>
#include <embedbag/optimizer/rowwise_adagrad.hpp>
#include <embedbag/optimizer/sgd.hpp>
#endif
