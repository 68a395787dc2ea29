// The public calls that run on any back end and touch no file.
#pragma once

#include <embedbag/backend/host/host.hpp>
#include <embedbag/core/jagged_lengths.hpp>
#include <embedbag/model/fbgemm.hpp>
#include <embedbag/ops/backward.hpp>
#include <embedbag/ops/convert.hpp>
#include <embedbag/ops/copy.hpp>
#include <embedbag/ops/embedding_bag.hpp>
#include <embedbag/ops/entries.hpp>
#include <embedbag/ops/huge_pages.hpp>
#include <embedbag/ops/initialize.hpp>
#include <embedbag/ops/keys.hpp>
#include <embedbag/ops/lookup.hpp>
#include <embedbag/ops/lookup_dot.hpp>
#include <embedbag/ops/mark_written.hpp>
#include <embedbag/ops/mistaken_calls.hpp>
#include <embedbag/ops/offsets.hpp>
#include <embedbag/ops/renorm.hpp>
#include <embedbag/ops/segment_reduce.hpp>
#include <embedbag/ops/slices.hpp>
#include <embedbag/ops/top_k.hpp>
#include <embedbag/ops/update.hpp>
#include <embedbag/ops/weight_gradient.hpp>
