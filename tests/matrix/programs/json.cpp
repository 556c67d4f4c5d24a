/* nlohmann's JSON library, with lambdas, containers and an exception. */
#include <algorithm>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "driver.h"

namespace shop
{

using nlohmann::json;

struct Item {
	std::string name;
	long price;
};

static const char catalogue[] = R"([{"name": "a kettle with a long name", "price": 30},
	{"name": "cup", "price": 4, "tags": ["blue", null, 1.5]}, {"name": "pot", "price": 12},
	{"name": "cup", "price": 5, "sale": true}])";

static std::vector<Item> parse(const char *text)
{
	auto watch = [](int, json::parse_event_t, json &value) {
		if (value.is_boolean())
			checkpoint();
		return true;
	};
	std::vector<Item> items;

	for (const json &item : json::parse(text, watch))
		items.push_back({item.at("name").get<std::string>(), item.at("price").get<long>()});
	return items;
}

static unsigned long total(std::vector<Item> items)
{
	std::map<std::string, std::vector<long>> prices;
	std::function<void(const Item &)> file = [&](const Item &item) {
		prices[item.name].push_back(item.price);
	};

	std::sort(items.begin(), items.end(),
		  [](const Item &a, const Item &b) { return a.price < b.price; });
	std::for_each(items.begin(), items.end(), file);
	return std::accumulate(prices.begin(), prices.end(), 0UL, [](auto sum, const auto &entry) {
		return sum * 7 + entry.first.size() + entry.second.back();
	});
}

} // namespace shop

unsigned long workload(bool fails)
{
	unsigned long sum = shop::total(shop::parse(shop::catalogue));

	try {
		if (fails)
			shop::parse("[{\"name\": ]");
	} catch (const nlohmann::json::parse_error &error) {
		sum += error.byte;
	}
	return sum;
}
