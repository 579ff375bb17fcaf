/* Names that break careless readers and writers. */
#include "spin.h"
#include <compare>
#include <pthread.h>

struct Version {
	KEEP std::strong_ordering operator<=>(const Version &) const
	{
		BURN(0.05);
		return std::strong_ordering::equal;
	}
};

template <class A, class B> struct PairOfRatherLongName {};
template <int N> struct Doubled {
	using type = PairOfRatherLongName<typename Doubled<N - 1>::type, typename Doubled<N - 1>::type>;
};
template <> struct Doubled<0> { using type = int; };

template <class T> KEEP void enormous() { BURN(0.05); }

int main()
{
	pthread_setname_np(pthread_self(), "a\"b <&> # \xff\x1b[0m");
	auto lambda = [](int, double) KEEP { BURN(0.05); };

	lambda(1, 2);
	enormous<Doubled<12>::type>();
	return (Version() <=> Version()) != 0;
}
