// A recommender made of two tables. A user is the mean of the rows of some items in their history, and is trained by a
// sampled softmax to score another of their items above random ones.
#include <embedbag/embedbag.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>
#include <vector>

#include "common/command_line.hpp"
#include "common/random.hpp"
#include "recommender/item_bags.hpp"
#include "recommender/report.hpp"

namespace eb = embedbag;

namespace example {
namespace {

constexpr std::int64_t width = 64;
constexpr int epochs = 10;
constexpr double learning_rate = 0.1;
constexpr std::size_t batch_size = 256;
constexpr std::size_t longest_bag = 50;
constexpr std::size_t candidates_per_pair = 1 + 128;  // the target, then the negatives

struct training_pair {
  std::size_t user;
  item_id target;
};

// For each pair, a bag of the user's other items: all of them, or a sample if they are many.
item_bags sample_histories(std::span<const training_pair> pairs, const histories& training, random_source& random) {
  item_bags bags;
  for (const auto [user, target] : pairs) {
    const auto& items = training[user];
    if (items.size() - 1 <= longest_bag) {
      std::remove_copy(items.begin(), items.end(), std::back_inserter(bags.ids), target);
    } else {
      for (const std::size_t end = bags.ids.size() + longest_bag; bags.ids.size() < end;) {
        if (const item_id item = items[random.below(items.size())]; item != target) bags.ids.push_back(item);
      }
    }
    bags.close_bag();
  }
  return bags;
}

// For each pair, its target and then the negatives, which the batch shares.
std::vector<item_id> sample_candidates(std::span<const training_pair> pairs, item_id items, random_source& random) {
  std::vector<item_id> negatives(candidates_per_pair - 1);
  for (item_id& negative : negatives) negative = random.below(items);
  std::vector<item_id> candidates;
  for (const training_pair& pair : pairs) {
    candidates.push_back(pair.target);
    candidates.insert(candidates.end(), negatives.begin(), negatives.end());
  }
  return candidates;
}

// Returns the cross-entropy of choosing the first score, and replaces the scores by its gradient.
double softmax_loss(std::span<float> scores) {
  const float highest = *std::max_element(scores.begin(), scores.end());
  const float target_score = scores[0] - highest;
  float total = 0;
  for (float& score : scores) {
    score = std::exp(score - highest);
    total += score;
  }
  for (float& score : scores) score /= total;
  scores[0] -= 1;
  return std::log(total) - target_score;
}

class bag_model {
 public:
  bag_model(eb::backend::host& cpu, std::int64_t items)
      : history_table_(items, width),
        target_table_(items, width),
        history_optimizer_(history_table_, {.learning_rate = learning_rate}),
        target_optimizer_(target_table_, {.learning_rate = learning_rate}) {
    eb::initialize(cpu, history_table_, eb::normal{.stddev = 0.05, .seed = 1});
    eb::initialize(cpu, target_table_, eb::normal{.stddev = 0.05, .seed = 2});
  }

  // One vector for each bag of items.
  eb::matrix<float> embed(eb::backend::host& cpu, const item_bags& history) const {
    const eb::bags batch(history.ids, history.offsets);
    eb::matrix<float> users(batch.size(), width);
    eb::lookup<eb::pooling::mean>(cpu, history_table_, batch, users);
    return users;
  }

  // One step, which returns the batch's summed loss. Every matrix product in it is an operation on bags.
  double train(eb::backend::host& cpu, const item_bags& history, const std::vector<item_id>& candidates) {
    const eb::matrix<float> users = embed(cpu, history);

    std::vector<float> scores(candidates.size());
    eb::lookup_dot(cpu, target_table_, eb::fixed_bags(candidates, candidates_per_pair), users, scores);
    double loss = 0;
    for (std::size_t first = 0; first < scores.size(); first += candidates_per_pair) {
      loss += softmax_loss(std::span(scores).subspan(first, candidates_per_pair));
    }

    // Weighted by the scores' gradients, the candidates sum to the user's gradient, and the users to each candidate's.
    const auto weighted = eb::fixed_bags(candidates, candidates_per_pair, {.weights = scores});
    eb::matrix<float> d_users(users.rows(), width);
    eb::lookup<eb::pooling::sum>(cpu, target_table_, weighted, d_users);
    eb::backward_update<eb::pooling::sum>(cpu, target_optimizer_, target_table_, weighted, users);
    eb::backward_update<eb::pooling::mean>(cpu, history_optimizer_, history_table_,
                                           eb::bags(history.ids, history.offsets), d_users);
    return loss;
  }

  const eb::table<eb::layout::f32>& targets() const { return target_table_; }

 private:
  eb::table<eb::layout::f32> history_table_;
  eb::table<eb::layout::f32> target_table_;
  eb::optimizer::adagrad<> history_optimizer_;
  eb::optimizer::adagrad<> target_optimizer_;
};

void fit(eb::backend::host& cpu, bag_model& model, const split& parts) {
  std::vector<training_pair> pairs;
  for (std::size_t user = 0; user < parts.training.size(); ++user) {
    for (const item_id item : parts.training[user]) pairs.push_back({.user = user, .target = item});
  }
  random_source random(3);
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const eb::trace_scope scope(cpu, "epoch");
    random.shuffle(pairs);
    double loss = 0;
    for (std::size_t first = 0; first < pairs.size(); first += batch_size) {
      const auto batch = std::span(pairs).subspan(first, std::min(batch_size, pairs.size() - first));
      const item_bags history = sample_histories(batch, parts.training, random);
      loss += model.train(cpu, history, sample_candidates(batch, static_cast<item_id>(parts.item_count), random));
    }
    print_epoch(epoch, epochs, loss / static_cast<double>(pairs.size()));
  }
}

void recommend(const arguments& args) {
  const interactions data = load_interactions(args);
  const split parts = hold_out_every_fifth(data);
  eb::backend::host cpu({.recorder = args.recorder});
  print_summary(data, eb::name(cpu.isa()));

  bag_model model(cpu, std::ssize(data.item_names));
  fit(cpu, model, parts);

  const eb::trace_scope scope(cpu, "evaluate");
  const eb::matrix<float> users = model.embed(cpu, one_bag_each(parts.training));
  print_results(data, parts, dot_product_scorer(users, model.targets()));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  const std::string usage = std::string(
                                "usage: recommend [FILE] [--columns USER,ITEM] [--trace FILE]\n"
                                "Trains a recommender on FILE, or else on made-up data.\n") +
                            example::columns_help;
  return example::run_main(argc, argv, usage.c_str(), example::recommend, {.file_options = {"--columns"}});
}
