// Functions with arguments and results of the standard library's types.
#include <cstdio>
#include <memory>
#include <memory_resource>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#define KEPT __attribute__((noinline, used))
#define USE(value) __asm__ volatile("" : : "g"(value) : "memory")

namespace shop
{

enum class Kind : unsigned char { Book, Toy = 200 };

struct Named {
	virtual ~Named() = default;
	std::string name;
};

struct Item : Named {
	Kind kind;
	std::vector<int> prices;
	std::unique_ptr<std::string> note;
	std::shared_ptr<Named> maker;
	std::optional<int> discount;

	KEPT size_t weigh(int factor) const
	{
		USE(this);
		return name.size() * factor;
	}
};

KEPT void sell(const Item &item, std::string_view buyer, std::string copy)
{
	USE(&item);
	USE(buyer.data());
	USE(buyer.size());
	USE(&copy);
}

KEPT std::string describe(const Item *item)
{
	return item->name + "!";
}

KEPT std::string_view start_of(const Item *item)
{
	return std::string_view(item->name.data(), 2);
}

struct Pinned {
	long a, b;
	Pinned(long a) : a(a), b(a + 1)
	{
	}
	Pinned(const Pinned &) = delete;
};

struct Padded {
	struct {
	} nothing;
	double weight;
};

KEPT Pinned pin(long a)
{
	return Pinned(a);
}

KEPT Padded pad(long a)
{
	return {{}, double(a) / 2};
}

KEPT void crowded(long, long, long, long, long, const std::pmr::string &pooled, std::string last)
{
	USE(&pooled);
	USE(&last);
}

} // namespace shop

int main()
{
	shop::Item items[2];
	size_t sum = 0;

	items[0].name = "ball";
	items[0].kind = shop::Kind::Toy;
	items[0].prices = {3, -4, 5};
	items[0].note = std::make_unique<std::string>("red");
	items[0].maker = std::make_shared<shop::Named>();
	items[0].maker->name = "acme";
	items[0].discount = 10;
	items[1].name = "a_name_too_long_to_lie_within";
	items[1].kind = shop::Kind::Book;
	for (volatile int i = 0; i < 3; i = i + 1) {
		const shop::Item &item = items[i / 2];

		shop::sell(item, std::string_view("annabel", i ? 3 : 7), item.name);
		shop::crowded(1, 2, 3, 4, 5, std::pmr::string(item.name), item.name);
		sum += shop::pin(i / 2).b + size_t(shop::pad(i / 2).weight);
		sum += item.weigh(i) + shop::describe(&item).size() + shop::start_of(&item).size();
	}
	printf("%zu\n", sum);
}
