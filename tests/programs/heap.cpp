#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <vector>

struct alignas(64) Wide {
	char bytes[192];
};

void *volatile sink;

int main()
{
	int *numbers = new int[25]; // new array
	sink = numbers;
	delete[] numbers;	    // delete array
	sink = new Wide;	    // new aligned
	{
		std::vector<double> values(1000); // vector
		std::map<int, int> pairs;

		sink = values.data();
		for (int key = 0; key < 100; key++)
			pairs[key] = key; // map
	}
	sink = new std::string(99, 'x'); // string
	try {
#ifdef __SANITIZE_ADDRESS__ /* its new ends the program instead */
		throw std::bad_alloc();
#endif
		sink = new char[(1UL << 62) + !sink];
	} catch (const std::bad_alloc &) {
		std::cout << "caught" << std::endl;
	}
}
