SELECT id, page, user_id FROM clicks ORDER BY user_id DESC, hash(id, page)  -- Newest users first.
