// Everything that runs on the host and touches no file.
#pragma once

#include <embedbag/layout/one_of.hpp>
#include <embedbag/layout/shipped.hpp>
#include <embedbag/ops/lookup.hpp>
#include <embedbag/pooling/rules.hpp>

// A freestanding program only serves lookups: everything else needs a heap or threads.
#ifdef EMBEDBAG_FREESTANDING
#include <embedbag/engine/table_lookup.hpp>
#else
#include <embedbag/core/thread_pool.hpp>
#include <embedbag/ops/all.hpp>
#include <embedbag/optimizer/shipped.hpp>

#ifdef EMBEDBAG_SEPARATE_KERNELS
#include <embedbag/kernels/contents.hpp>
#else
#include <embedbag/engine/definitions.hpp>
#endif
#endif
