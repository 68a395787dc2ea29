// The bodies of the entries that ops/ and the models declare.
#pragma once

#include <embedbag/engine/collection.hpp>
#include <embedbag/engine/convert.hpp>
#include <embedbag/engine/copy.hpp>
#include <embedbag/engine/fbgemm.hpp>
#include <embedbag/engine/huge_pages.hpp>
#include <embedbag/engine/initialize.hpp>
#include <embedbag/engine/keys/removal.hpp>
#include <embedbag/engine/lookup.hpp>
#include <embedbag/engine/renorm.hpp>
#include <embedbag/engine/retrieval/top_k.hpp>
#include <embedbag/engine/schema.hpp>
#include <embedbag/engine/scores.hpp>
#include <embedbag/engine/segment_reduce.hpp>
#include <embedbag/engine/update.hpp>

#ifdef EMBEDBAG_HAS_SYSTEM
#include <embedbag/engine/workers.hpp>
#endif
