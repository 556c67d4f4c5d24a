// Over a megabyte of debug information: templates, types and inlined copies.
#include <map>
#include <regex>
#include <string>

__attribute__((used)) static size_t count_words(const std::string &text)
{
	std::regex word("\\w+");
	std::map<std::string, int> counts;

	for (std::sregex_iterator at(text.begin(), text.end(), word), end; at != end; ++at)
		counts[at->str()]++;
	return counts.size();
}
