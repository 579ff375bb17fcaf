// Much inlined code from the standard library: it makes up words, and counts and sorts them.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <numeric>
#include <random>
#include <regex>
#include <string>
#include <unordered_map>
#include <vector>

static std::vector<std::string> make_words(std::mt19937 &random)
{
	std::vector<std::string> words(20000);
	std::uniform_int_distribution<int> letter('a', 'h'), length(2, 7);

	for (auto &word : words)
		std::generate_n(std::back_inserter(word), length(random), [&] { return letter(random); });
	return words;
}

static size_t analyse(std::vector<std::string> words)
{
	static const std::regex pattern("(a|b)+c.*[d-f]");
	std::unordered_map<std::string, int> counts;
	std::map<int, std::vector<std::string>> by_count;

	std::stable_sort(words.begin(), words.end());
	for (const auto &word : words)
		counts[word] += 1 + std::regex_match(word, pattern);
	for (const auto &[word, count] : counts)
		by_count[count].push_back(word);
	return std::accumulate(by_count.begin(), by_count.end(), size_t{},
			       [](size_t sum, const auto &each) { return sum + each.second.size(); });
}

// Works for three seconds, and prints the time at which it ends.
int main()
{
	using clock = std::chrono::steady_clock;
	std::mt19937 random;
	size_t total = 0;

	for (auto end = clock::now() + std::chrono::seconds(3); clock::now() < end;)
		total += analyse(make_words(random));
	std::printf("%zu %f\n", total, std::chrono::duration<double>(clock::now().time_since_epoch()).count());
}
