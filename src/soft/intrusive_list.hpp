// A queue whose entries carry their own links, so that the data path can queue work without allocating.
#pragma once

namespace verbsmith::soft {

template <typename T>
class List;

/// A place in at most one List. It leaves the list when it is destroyed.
template <typename T>
class ListHook {
 public:
  explicit ListHook(T* owner) noexcept : owner_(owner) {}
  /// For a place that the owner keeps for life.
  ListHook(T* owner, List<T>& list) noexcept : owner_(owner) { list.push_back(*this); }
  ListHook(const ListHook&) = delete;
  ListHook& operator=(const ListHook&) = delete;
  ~ListHook() { unlink(); }

  [[nodiscard]] bool linked() const noexcept { return next_ != this; }

  void unlink() noexcept {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  friend class List<T>;

  T* owner_;
  ListHook* previous_ = this;
  ListHook* next_ = this;
};

template <typename T>
class List {
 public:
  List() = default;
  ~List() { clear(); }

  [[nodiscard]] bool empty() const noexcept { return !head_.linked(); }

  /// Does nothing if the hook is in a list already.
  void push_back(ListHook<T>& hook) noexcept {
    if (hook.linked()) return;
    hook.previous_ = head_.previous_;
    hook.next_ = &head_;
    head_.previous_->next_ = &hook;
    head_.previous_ = &hook;
  }

  /// Null if the list is empty.
  T* pop_front() noexcept {
    ListHook<T>* first = head_.next_;
    if (first == &head_) return nullptr;
    first->unlink();
    return first->owner_;
  }

  /// Appends all entries to `other`, in constant time.
  void move_to(List& other) noexcept {
    if (empty()) return;
    ListHook<T>* first = head_.next_;
    ListHook<T>* last = head_.previous_;
    head_.previous_ = head_.next_ = &head_;
    first->previous_ = other.head_.previous_;
    first->previous_->next_ = first;
    last->next_ = &other.head_;
    other.head_.previous_ = last;
  }

  void for_each(auto&& visit) const {
    for (const ListHook<T>* hook = head_.next_; hook != &head_; hook = hook->next_) visit(*hook->owner_);
  }

  /// The first entry for which `test` holds, or null. The test may unlink the entry that it is given.
  T* find_if(auto&& test) const {
    for (const ListHook<T>*hook = head_.next_, *next = nullptr; hook != &head_; hook = next) {
      next = hook->next_;
      if (test(*hook->owner_)) return hook->owner_;
    }
    return nullptr;
  }

  /// Null if the list is empty.
  [[nodiscard]] T* front() const noexcept { return head_.next_->owner_; }

  void clear() noexcept {
    while (!empty()) head_.next_->unlink();
  }

 private:
  ListHook<T> head_{nullptr};
};

}  // namespace verbsmith::soft
