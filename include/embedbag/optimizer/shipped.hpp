// The optimizers of the rules that the library ships.
#pragma once

#include <embedbag/optimizer/basic.hpp>
#include <embedbag/rule/adagrad.hpp>
#include <embedbag/rule/adam.hpp>
#include <embedbag/rule/ftrl.hpp>
#include <embedbag/rule/lamb.hpp>
#include <embedbag/rule/lars.hpp>
#include <embedbag/rule/momentum.hpp>
#include <embedbag/rule/partial_rowwise_adam.hpp>
#include <embedbag/rule/rowwise_adagrad.hpp>
#include <embedbag/rule/sgd.hpp>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

EMBEDBAG_DEFINE_OPTIMIZER(sgd, sgd_rule);
EMBEDBAG_DEFINE_OPTIMIZER(adagrad, adagrad_rule);
EMBEDBAG_DEFINE_OPTIMIZER(rowwise_adagrad, rowwise_adagrad_rule);
EMBEDBAG_DEFINE_OPTIMIZER(adam, adam_rule);
EMBEDBAG_DEFINE_OPTIMIZER(ftrl, ftrl_rule);
EMBEDBAG_DEFINE_OPTIMIZER(momentum, momentum_rule);
EMBEDBAG_DEFINE_OPTIMIZER(partial_rowwise_adam, partial_rowwise_adam_rule);
EMBEDBAG_DEFINE_OPTIMIZER(lamb, lamb_rule);
EMBEDBAG_DEFINE_OPTIMIZER(lars, lars_rule);

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
