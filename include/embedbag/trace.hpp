// trace_recorder: a summary table and a Chrome trace of named scopes. It needs the standard library only.
#pragma once

#include <embedbag/core/trace.hpp>
#include <embedbag/core/trace_recorder.hpp>
