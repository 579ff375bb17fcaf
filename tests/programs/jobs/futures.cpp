// Exceptions that cross threads; then one that nobody catches, which aborts.
#include <future>
#include <iostream>
#include <stdexcept>

static int square(int number)
{
    if (number % 2)
        throw std::domain_error("odd " + std::to_string(number));
    return number * number;
}

int main()
{
    for (int number = 2; number < 5; number++) {
        try {
            std::cout << std::async(std::launch::async, square, number).get() << std::endl;
        } catch (const std::domain_error &error) {
            std::cout << error.what() << std::endl;
        }
    }
    return square(5);
}
